# BPMF's curves: one setting at a time, around the paper's lr 1e-3, feature_dim 64 and lambda 1.
model: bpmf
data: demo
ablation:
  variants:
    lr 0.1: {lr: 0.1}
    lr 0.01: {lr: 0.01}
    lr 0.0001: {lr: 1e-4}
    lr 0.00001: {lr: 1e-5}
    dim 16: {feature_dim: 16}
    dim 32: {feature_dim: 32}
    dim 128: {feature_dim: 128}
    dim 256: {feature_dim: 256}
    lambda 0: {grl_lambda: 0}
    lambda 0.1: {grl_lambda: 0.1}
    lambda 0.5: {grl_lambda: 0.5}
    lambda 2: {grl_lambda: 2}
  seeds: 5
