# From S3 to S3 on a dask cluster. Every worker needs the same version of streampca.
input:
  path: s3://my-bucket/scene.zarr
  feature_dims: [band]
  # Credentials come from the usual AWS settings of each machine. For another provider:
  # storage_options: {endpoint_url: "https://storage.example.org"}
fit: {n_components: auto, scale: noise}
outputs:
  model: s3://my-bucket/out/model.zarr
  denoised: s3://my-bucket/out/clean.zarr
  compressed: {path: s3://my-bucket/out/small.zarr, max_error: 0.1%}
cluster:
  address: tcp://127.0.0.1:8786
  # In place of the address, one of:
  #   scheduler_file: scheduler.json
  #   workers: 4  # Processes on this machine.
  # or a cluster class with its arguments:
  #   class: dask_jobqueue.SLURMCluster
  #   arguments: {cores: 8, memory: 16GB, walltime: "02:00:00"}
  #   workers: 32
