# Ray's cluster launcher on AWS: an on-demand head, and spot workers that come and go with the work.
# Replace what is in CAPITALS. Then, from a machine inside the VPC:
#   ray up cluster/aws.yaml && ray dashboard cluster/aws.yaml
cluster_name: genicon
auth_mode: token
max_workers: 16
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1
  use_internal_ips: true
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu

docker:
  image: REGISTRY/genicon:0.7.0
  container_name: genicon
  run_options:
    - --ulimit nofile=65536:65536
    - --env GENICON_HOME=s3://BUCKET/genicon
    - --env MLFLOW_TRACKING_URI=https://MLFLOW_HOST
    - --env MLFLOW_TRACKING_USERNAME=MLFLOW_USER
    # Read by each node as it starts, with its own role.
    - >-
      --env MLFLOW_TRACKING_PASSWORD="$(aws ssm get-parameter --region us-east-1 --name /genicon/mlflow-password
      --with-decryption --query Parameter.Value --output text)"

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config: &node
      InstanceType: m6i.xlarge
      ImageId: AMI_WITH_DOCKER_AND_NVIDIA_DRIVER
      SubnetIds: [PRIVATE_SUBNET]
      # Yours, open only to its own members and to SSH from you. The one that Ray would make opens SSH to the world.
      SecurityGroupIds: [SECURITY_GROUP]
      # The role reads the bucket and the password, so no node holds a key. The head's also launches instances.
      IamInstanceProfile: {Name: HEAD_PROFILE}
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150, Encrypted: true}
  cpu_spot:
    min_workers: 1
    max_workers: 8
    resources: {}
    node_config: &spot
      <<: *node
      InstanceType: c6i.4xlarge
      IamInstanceProfile: {Name: WORKER_PROFILE}
      InstanceMarketOptions: {MarketType: spot}
  gpu_spot:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      <<: *spot
      InstanceType: g6.2xlarge

# The image has everything.
setup_commands: []
head_setup_commands: []
head_start_ray_commands:
  - ray stop
  - cd /opt/genicon && ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - cd /opt/genicon && ray start --address=$RAY_HEAD_IP:6379
