# An autoscaling cluster on AWS. From the checkout: `ray up cluster.yaml`. See docs/clusters.md.
cluster_name: metafarm
auth_mode: token
max_workers: 36
upscaling_speed: 10.0    # nodes requested at a time, which is the most that Ray allows
idle_timeout_minutes: 3

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

# EC2 looks each `resolve:ssm:` name up in the cluster's region, and uses the newest such image.
# The head needs a permission for that, which docs/clusters.md shows how to give.
head_node_type: head
available_node_types:
  # The head runs the commands and no simulation, so a lost spot node never stops a command.
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m7a.xlarge
      ImageId: &ubuntu resolve:ssm:/aws/service/canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}
  fdtd:
    min_workers: 0
    max_workers: 32
    resources: {CPU: 16}
    node_config:
      InstanceType: c7a.4xlarge    # each vCPU is a whole core
      ImageId: *ubuntu
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: *disk
  gpu:
    min_workers: 0
    max_workers: 4
    # It offers no CPU, so that work for CPUs neither starts it nor keeps it running.
    resources: {CPU: 0, GPU: 1}
    node_config:
      InstanceType: g6.xlarge
      # Ubuntu 24.04 with NVIDIA's driver.
      ImageId: resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      BlockDeviceMappings: *disk

file_mounts:
  ~/metafarm: .
rsync_exclude: ["**/.git", "**/.venv", "**/.tools", "**/runs", "**/.*_cache", "**/__pycache__"]

initialization_commands: []
setup_commands: []    # Ray's autoscaler would run these twice on each worker
worker_setup_commands:
  # It installs in a copy, because the autoscaler reads all of ~/metafarm before it sets a node up.
  # A node with no NVIDIA driver gets torch's CPU build, which is gigabytes smaller.
  - &install >-
    cp -rT ~/metafarm ~/installed &&
    python3 ~/installed/scripts/install.py $(command -v nvidia-smi >/dev/null && echo gpu)
  - &path grep -q installed/.venv ~/.bashrc || echo 'export PATH="$HOME/installed/.venv/bin:$PATH"' >> ~/.bashrc
  - &meep metafarm setup meep
  - &doctor metafarm doctor    # also compiles the solver's kernels, once for each node
head_setup_commands:
  - *install
  - *path
  - *meep
  - *doctor
  - cd ~/installed && .tools/bin/uv pip install --quiet --python .venv --constraints constraints.txt boto3

# The dashboard listens on the head's loopback only: `ray dashboard cluster.yaml` tunnels to it.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --object-manager-port=8076
    --autoscaling-config=~/ray_bootstrap_config.yaml --dashboard-host=127.0.0.1 --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
