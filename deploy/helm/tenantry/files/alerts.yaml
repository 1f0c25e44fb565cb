# Each alert has an entry in docs/daemon/operations.md. A job is the replicas of one component.
groups:
  - name: tenantry
    rules:
      - alert: TenantryTenantsStuck
        # A permanent error is not retried, so its tenant has failed without being counted as stuck.
        expr: |
          sum by (job) (tenantry_tenants_stuck{job=~".+"}) > 0
            or sum by (job) (tenantry_tenants{job=~".+", phase="failed"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has stuck tenants: {{ $value }}"
          runbook: docs/daemon/operations.md#tenantrytenantsstuck

      # Each replica counts the namespaces of its own shards.
      - alert: TenantryDeletionsHeld
        expr: sum by (job) (tenantry_provision_held_deletions{job=~".+"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} holds deletions that wait for approval: {{ $value }}"
          runbook: docs/daemon/operations.md#tenantrydeletionsheld

      - alert: TenantryTenantsPaused
        expr: sum by (job) (tenantry_provision_paused_tenants{job=~".+"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has had paused tenants for an hour: {{ $value }}"
          runbook: docs/daemon/operations.md#tenantrytenantspaused

      - alert: TenantryConfigRefused
        expr: max by (job) (tenantry_config_refused{job=~".+"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} cannot use its stored config, and runs on an earlier one; tenantry status gives the error"
          runbook: docs/daemon/operations.md#tenantryconfigrefused

      # Longer than a rollout takes.
      - alert: TenantryRestartNeeded
        expr: max by (job) (tenantry_config_needs_restart{job=~".+"}) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "A change in the config of {{ $labels.job }} waits for a restart"
          runbook: docs/daemon/operations.md#tenantryrestartneeded

      - alert: TenantryShardUnowned
        expr: max by (job, shard) (tenantry_shard_owned{job=~".+"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No replica of {{ $labels.job }} serves shard {{ $labels.shard }}"
          runbook: docs/daemon/operations.md#tenantryshardunowned

      - alert: TenantryAbsent
        expr: absent(tenantry_shard_owned{job=~".+"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica reports metrics
          runbook: docs/daemon/operations.md#tenantryabsent

      - alert: TenantryQueueStalled
        expr: max by (job, shard) (tenantry_shard_queue_oldest_seconds{job=~".+"}) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Calls in shard {{ $labels.shard }} of {{ $labels.job }} wait over a minute for a worker"
          runbook: docs/daemon/operations.md#tenantryqueuestalled

      - alert: TenantryWatchStale
        expr: max by (job, source) (tenantry_source_staleness_seconds{job=~".+"}) > 120
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has lost a watch on {{ $labels.source }}, and serves old data"
          runbook: docs/daemon/operations.md#tenantrywatchstale

      - alert: TenantryLeak
        expr: sum by (job) (tenantry_leaks{job=~".+"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} holds work that should have ended"
          runbook: docs/daemon/operations.md#tenantryleak

      # Below 20 tenants a shard, twice the average happens by chance.
      - alert: TenantryShardSkew
        expr: |
          max by (job) (sum by (job, shard) (tenantry_tenants{job=~".+"}))
            > 2 * (avg by (job) (sum by (job, shard) (tenantry_tenants{job=~".+"})) >= 20)
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "A shard of {{ $labels.job }} has over twice the average number of tenants"
          runbook: docs/daemon/operations.md#tenantryshardskew
