# BPMF's ablation at the paper's settings, under the paper's names.
model: bpmf
data: demo
ablation:
  variants:
    BPMF-m: {bilinear_fusion: false}         # concatenation
    BPMF-c: {event_classifier: false}
    Textual: {use_image: false}
    Visual: {use_text: false}
  seeds: 10
