# PMFD's LSTM hidden size curve, around the paper's best of 256.
model: pmfd
data: demo
params:
  region_grid: 7                             # the paper: 14
  pretrain_epochs: 12
  epochs: 12
  patience: 3
ablation:
  variants:
    hidden 64: {lstm_hidden: 64}
    hidden 128: {lstm_hidden: 128}
    hidden 512: {lstm_hidden: 512}
  seeds: 3
