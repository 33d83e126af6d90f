# Writes OUT/csv/version_N/metrics.csv, with a new version each time a job starts or resumes.
_target_: pytorch_lightning.loggers.CSVLogger
name: csv
