"""The learned proposal distribution: input features, network, feasibility mask, and history sampling and scoring."""
