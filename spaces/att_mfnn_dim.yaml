# att-MFNN: feature dimension, learning rate and the strength of the event adversary.
model: att_mfnn
data: demo
params:
  feature_dim: [16, 32, 64, 128]
  lr: {low: 1e-4, high: 1e-2, log: true}
  grl_lambda: {low: 0, high: 2}
  epochs: 20
search:
  trials: 48
