# Denoise and archive a hyperspectral cube. Paths are relative to this file.
input:
  path: scene.zarr
  variable: radiance
  feature_dims: [band]  # Every other dimension counts samples.
fit:
  n_components: auto  # Those that stand above the noise.
  scale: noise  # Divide each band by its own estimated noise.
outputs:
  model: out/model.zarr
  scores: out/scores.zarr
  denoised:
    path: out/clean.zarr
    smooth: [y, x]  # Also use neighbouring pixels.
  compressed:
    path: out/small.zarr
    max_error: 0.1%  # Of the range. This store holds the input, noise included.
  report: out/report.html
memory: 2GB
