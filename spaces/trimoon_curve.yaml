# TRIMOON's LSTM hidden size curve, around the default of 64.
model: trimoon
data: demo
params:
  epochs: 12
  patience: 3
ablation:
  variants:
    hidden 16: {lstm_hidden: 16}
    hidden 128: {lstm_hidden: 128}
  seeds: 5
