"""Studies over `fusion_models`: search, ablation, tracking, reports and export."""
