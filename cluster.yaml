# An autoscaling cluster on AWS. From the checkout: `ray up cluster.yaml`. See docs/clusters.md.
cluster_name: metafarm
auth_mode: token
max_workers: 36
upscaling_speed: 4.0
idle_timeout_minutes: 3

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  # The head runs the drivers and no simulation, so losing a spot worker loses no driver.
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m7a.xlarge
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}
  fdtd:
    min_workers: 0
    max_workers: 32
    resources: {CPU: 16}
    node_config:
      InstanceType: c7a.4xlarge    # each vCPU is a whole core
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: *disk
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g6.xlarge
      BlockDeviceMappings: *disk

file_mounts:
  ~/metafarm: .
rsync_exclude: ["**/.git", "**/.venv", "**/runs"]

initialization_commands: []
setup_commands:
  - python3 -m pip install --user uv
  - test -d ~/env || python3 -m uv venv --python 3.14 ~/env
  - python3 -m uv pip install --python ~/env --constraint ~/metafarm/constraints.txt ~/metafarm'[gpu]' boto3
  - grep -q '/env/bin' ~/.bashrc || echo 'export PATH="$HOME/env/bin:$PATH"' >> ~/.bashrc
  - ~/env/bin/metafarm setup meep
  - ~/env/bin/metafarm doctor    # also compiles the solver's kernels, once for each node
head_setup_commands: []
worker_setup_commands: []

# The dashboard listens on the head's loopback only: `ray dashboard cluster.yaml` tunnels to it.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --object-manager-port=8076
    --autoscaling-config=~/ray_bootstrap_config.yaml --dashboard-host=127.0.0.1 --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
