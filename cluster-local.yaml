# A cluster of your own Linux machines. Fill in the four marked lines, then run
# `ray up cluster-local.yaml` in this folder; see docs/cluster.md.
cluster_name: fusion-search-local

provider:
  type: local
  head_ip: 192.0.2.10                    # yours
  worker_ips: [192.0.2.11, 192.0.2.12]   # yours

auth:
  ssh_user: ubuntu                       # yours
  ssh_private_key: ~/.ssh/fusion-search  # yours; it is copied to the head, so make one for the purpose

file_mounts:
  ~/fusion-search/pyproject.toml: pyproject.toml
  ~/fusion-search/README.md: README.md
  ~/fusion-search/fusion_models: fusion_models
  ~/fusion-search/search: search
  ~/fusion-search/spaces: spaces
rsync_exclude: [__pycache__]
# Workers install the versions that the head has.
cluster_synced_files: [~/fusion-search/versions.txt]

setup_commands:
  # Ray needs the same Python, 3.11 or later, on every machine.
  - cd ~/fusion-search && touch versions.txt && python3 -m venv .venv && .venv/bin/pip install --quiet --constraint versions.txt --editable .
  - |
    cat > ~/fusion-search/environment.sh <<'END'
    export PATH=~/fusion-search/.venv/bin:$PATH
    export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9 MLFLOW_DISABLE_TELEMETRY=true
    if pgrep -x -u $USER gcs_server >/dev/null; then  # on a running head
      export RAY_ADDRESS=auto MLFLOW_TRACKING_URI=${MLFLOW_TRACKING_URI:-http://127.0.0.1:5000}
    fi
    END
    grep -q fusion-search/environment.sh ~/.bashrc || echo '. ~/fusion-search/environment.sh' >> ~/.bashrc

head_setup_commands:
  - pip freeze --exclude-editable > ~/fusion-search/versions.txt

# Each node takes the address at which SSH reached it.
head_start_ray_commands:
  - ray stop
  # The second version of Ray's autoscaler never starts this provider's workers.
  - >-
    RAY_enable_autoscaler_v2=0 ray start --head --port=6379 --dashboard-host=127.0.0.1
    --node-ip-address=$(echo $SSH_CONNECTION | cut -d' ' -f3) --autoscaling-config=~/ray_bootstrap_config.yaml
  # MLflow ends when Ray's head does, since `ray down` stops nothing else.
  - >-
    cd ~/fusion-search && MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false setsid -f flock .mlflow-server.lock sh -c
    'mlflow server --host 127.0.0.1 --port 5000 --workers 1 --backend-store-uri sqlite:///mlflow.db &
    tail --pid=$(pgrep -n -x -u $USER gcs_server) -f /dev/null; kill 0' </dev/null >>mlflow.log 2>&1; sleep 1

worker_start_ray_commands:
  - ray stop
  # A worker ends a minute after its head does, except for the log monitor.
  - ray start --address=$RAY_HEAD_IP:6379 --include-log-monitor=false --node-ip-address=$(echo $SSH_CONNECTION | cut -d' ' -f3)
