# The settings of `hermes-pl benchmark paper`. A file given with --config needs only the keys that differ.
seed: 0

# The paper's method, and the proposal that is fine-tuned for each data set and choice of snapshots.
paper_chains: 64
paper_steps: 100
background_rate: 0.001
tuning_steps: 80
nodes_per_step: 4000
largest_batch: 10

# The default method chooses these for each problem.
default_chains: null
default_steps: null

# Table 2
two_snapshots_sets: &twelve
  [ba-si, er-si, oregon2-si, prost-si, farmers-si, pol-si, ba-sir, er-sir, oregon2-sir, prost-sir, covid-sir, heb-sir]
# DITTO's setting
one_snapshot_sets: *twelve
# Figure 2
span_sets: [ba-sir]
spans: [3, 4, 5, 6, 7, 8, 9, 10]
# Figure 3. The paper does not name the set; its scores at two snapshots are nearest those of ER-SIR.
snapshots_sets: [er-sir]
snapshot_counts: [2, 3, 4, 5]
# Figure 4
rates_sets: [ba-si, er-si, oregon2-si, prost-si, ba-sir, er-sir, oregon2-sir, prost-sir]
# Figure 5
training_sets: [farmers-si]
training_steps: [0, 25, 50, 150, 400]
# Table 4
stitch_sets: &four [ba-si, er-si, ba-sir, er-sir]
# Table 5
mcmc_sets: [ba-sir, er-sir]
mcmc_steps: [25, 50, 100, 200]
mcmc_seeds: 4
# Table 6
sources_sets: *four
source_factors: [0.5, 1.0, 1.5]
