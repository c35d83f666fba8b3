# BPMF: feature dimension, learning rate and the strength of the event adversary.
model: bpmf
data: demo                     # synthetic posts; pass --data PATH for your own
encoders: {text: google-bert/bert-base-multilingual-cased, image: timm/resnet50.a1_in1k}
params:
  feature_dim: [16, 32, 64, 128, 256]        # a list is a choice
  lr: {low: 1e-4, high: 1e-2, log: true}     # a mapping is a range
  grl_lambda: {low: 0, high: 2}
  batch_size: 128                            # a plain value is fixed
  epochs: 20
  patience: 5
search:
  trials: 48
  sampler: tpe
  pruner: hyperband
  objective: val_f1_macro
  seed: 0
  confirm_seeds: 3             # fresh seeds for the finalists
