# PMFD's ablation under the paper's names. Where the data has no domains nothing is pretrained,
# and the last six variants are skipped as identical to the first six.
model: pmfd
data: demo
params:
  region_grid: 7                             # the paper: 14
  lstm_hidden: 64                            # the paper: 256
  pretrain_epochs: 12
  epochs: 12
  patience: 3
ablation:
  variants:
    PMFD-A: {early_fusion: false}
    PMFD-B: {mid_fusion: false}
    PMFD-C: {late_fusion: false}
    Text: {use_image: false}
    Image: {use_text: false}
    not pretrained: {pretrain: false}
    PMFD-A, not pretrained: {early_fusion: false, pretrain: false}
    PMFD-B, not pretrained: {mid_fusion: false, pretrain: false}
    PMFD-C, not pretrained: {late_fusion: false, pretrain: false}
    Text, not pretrained: {use_image: false, pretrain: false}
    Image, not pretrained: {use_text: false, pretrain: false}
  seeds: 5
