# TRIMOON: LSTM hidden size and learning rate.
model: trimoon
data: demo
params:
  lstm_hidden: [16, 32, 64, 128]
  lr: {low: 3e-4, high: 5e-3, log: true}
  epochs: 12
search:
  trials: 16
  finalists: 2
