# Watch a table of sensor readings, and predict a laboratory value from them.
input:
  path: sensors.csv  # Or Parquet. Text and date columns label the rows.
  labels: [batch]  # A column of numbers that is no sensor.
fit:
  n_components: 3
  scale: std  # The sensors have different units.
  missing: drop_samples  # Or fill.
outputs:
  model: out/model.zarr
  scores: out/scores.parquet
  outliers: {path: out/alarms.parquet, confidence: 0.99}
  contributions: out/causes.parquet
  regression: {path: out/purity.parquet, y: purity, folds: 5}  # `purity` is then no feature.
  report: out/report.html
