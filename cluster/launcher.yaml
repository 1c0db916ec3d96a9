# An autoscaling cluster on AWS for Ray's cluster launcher, with spot workers. From the project's root, with a bucket
# of your own:
#
#   ray get-auth-token --generate > /dev/null    # once; writes ~/.ray/auth_token
#   ray up cluster/launcher.yaml
#   ray exec cluster/launcher.yaml --tmux 'RAY_AUTH_MODE=token RAY_ADDRESS=auto python ~/source/cluster/search.py s3://my-bucket/runs/first'
#   hone-ray status s3://my-bucket/runs/first
#   ray down cluster/launcher.yaml
#
# The run outlives the cluster: `ray up` and the same `ray exec` resume it. Only the head needs the bucket, and the role
# that the launcher makes for it can use all of the account's. For less, give its node_config an IamInstanceProfile.
cluster_name: hone-ray
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false # or `ray down` only stops the head, and its disk is still billed
auth:
  ssh_user: ubuntu
docker:
  image: rayproject/ray:2.61.0-py311-cpu
  container_name: ray

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # evaluations stay off the head, where the driver runs
    node_config:
      InstanceType: m6i.xlarge
  worker:
    min_workers: 1
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: c6i.4xlarge
      InstanceMarketOptions:
        MarketType: spot

file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token
  ~/source/pyproject.toml: pyproject.toml
  ~/source/README.md: README.md
  ~/source/hone_ray: hone_ray
  ~/source/cluster: cluster
setup_commands:
  - pip install ~/source
head_setup_commands:
  - pip install "$HOME/source[s3]" boto3 # together, since s3fs and the autoscaler's boto3 must agree on botocore

head_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379
