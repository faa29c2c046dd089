# The leading patterns of a climate field that is spread over many netCDF files.
input:
  path: sst-*.nc  # Joined along time, in natural order.
  variable: sst
  sample_dims: [time]
fit:
  n_components: 4
  center: time.month  # Remove the seasonal cycle.
  area: coslat  # Each cell counts by its area.
  select:
    time: {start: 2000, stop: 2001}  # Fit on these years; project all of them.
outputs:
  model: out/model.zarr
  patterns: out/patterns.nc
  scores: out/scores.nc
  denoised: out/{stem}-filtered.nc  # One result for each input file.
  report: out/report.html
