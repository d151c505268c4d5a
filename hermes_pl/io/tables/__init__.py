"""Files and frames into columns of labels, numbers and words."""
