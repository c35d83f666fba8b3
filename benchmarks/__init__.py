"""Speed and calibration measurements. Each module runs as `python -m benchmarks.NAME`."""
