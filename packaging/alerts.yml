# Alerting rules for Prometheus. They expect the servers to be scraped by a job named tidelock.
groups:
  - name: tidelock
    rules:
      - alert: TidelockDown
        expr: up{job="tidelock"} == 0
        for: 1m
        labels: { severity: page }
        annotations: { summary: "{{ $labels.instance }} does not answer" }

      # A replica is never ready, and gives READONLY as its reason.
      - alert: TidelockRefusesWrites
        expr: tidelock_not_ready{reason!~"READONLY|LOADING"} == 1
        for: 1m
        labels: { severity: page }
        annotations: { summary: "{{ $labels.instance }} refuses writes: {{ $labels.reason }}" }

      - alert: TidelockGroupRefusesWrites
        expr: tidelock_group_writes_accepted == 0
        for: 30s
        labels: { severity: page }
        annotations: { summary: "The group of {{ $labels.instance }} takes no writes" }

      - alert: TidelockGroupCannotFailOver
        expr: tidelock_group_etcd_up == 0 or tidelock_group_in_sync_members <= tidelock_group_required_copies
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "One more fault would stop the group of {{ $labels.instance }}" }

      - alert: TidelockReplicaLinkDown
        expr: tidelock_primary_link_up == 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} does not follow its primary" }

      - alert: TidelockMemoryNearlyFull
        # A cache that evicts is meant to be full.
        expr: >-
          (tidelock_memory_used_bytes - tidelock_memory_buffer_bytes) / (tidelock_memory_max_bytes > 0) > 0.85
          unless increase(tidelock_evicted_keys_total[1h]) > 0
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} is near maxmemory" }

      - alert: TidelockClientsNearlyFull
        expr: tidelock_connected_clients / tidelock_max_clients > 0.85
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} is near maxclients" }

      - alert: TidelockSlowDisk
        expr: histogram_quantile(0.99, rate(tidelock_fsync_duration_seconds_bucket[5m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Writes on {{ $labels.instance }} wait for its disk" }

      - alert: TidelockSnapshotsFail
        expr: tidelock_snapshot_failing == 1
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} cannot save a snapshot" }

      - alert: TidelockHistoryCutShort
        expr: increase(tidelock_history_early_removals_total[1h]) > 0
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} has no room for all its history" }

      - alert: TidelockScriptsKilled
        expr: sum by (instance) (increase(tidelock_script_kills_total[10m])) > 0
        labels: { severity: warning }
        annotations: { summary: "A script on {{ $labels.instance }} was stopped" }

      - alert: TidelockFailedLogins
        expr: increase(tidelock_failed_logins_total[10m]) > 20
        labels: { severity: warning }
        annotations: { summary: "Logins to {{ $labels.instance }} keep failing" }

      - alert: TidelockCertificateExpires
        expr: tidelock_tls_cert_expires_in_seconds < 14 * 86400
        labels: { severity: warning }
        annotations: { summary: "The certificate of {{ $labels.instance }} expires within two weeks" }
