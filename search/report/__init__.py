"""report.html: a study's answer, figures and data audit in one file that opens offline."""
