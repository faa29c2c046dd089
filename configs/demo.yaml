# The job that `streampca demo` runs. Paths are relative to this file.
input: {path: cube.zarr, feature_dims: [band]}
fit: {n_components: auto, scale: noise}  # Keep what stands above each band's own noise.
outputs:
  model: out/model.zarr
  scores: out/scores.zarr
  denoised: out/clean.zarr
  compressed: {path: out/small.zarr, max_error: 2}  # No value comes back further off than 2.
  report: out/report.html
