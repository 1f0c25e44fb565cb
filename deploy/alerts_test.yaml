# promtool test rules deploy/alerts_test.yaml
rule_files: [helm/tenantry/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: stuck tenants are summed over replicas, and the alert clears
    interval: 1m
    input_series:
      - {series: 'tenantry_tenants_stuck{job="a",instance="1",shard="0"}', values: '1x9 0x5'}
      - {series: 'tenantry_tenants_stuck{job="a",instance="2",shard="1"}', values: '2x9 0x5'}
      - {series: 'tenantry_tenants_stuck{job="b",instance="3",shard="0"}', values: '0x15'}
    alert_rule_test:
      - {alertname: TenantryTenantsStuck, eval_time: 4m}
      - {alertname: TenantryTenantsStuck, eval_time: 11m}
      - alertname: TenantryTenantsStuck
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: a, severity: warning}
            exp_annotations:
              summary: "a has stuck tenants: 3"
              runbook: docs/daemon/operations.md#tenantrytenantsstuck

  - name: a tenant that stays failed counts as stuck
    interval: 1m
    input_series:
      - {series: 'tenantry_tenants{job="a",shard="0",phase="failed"}', values: '1x9'}
      - {series: 'tenantry_tenants{job="b",shard="0",phase="failed"}', values: '1x2 0x7'}
    alert_rule_test:
      - alertname: TenantryTenantsStuck
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: a, severity: warning}
            exp_annotations:
              summary: "a has stuck tenants: 1"
              runbook: docs/daemon/operations.md#tenantrytenantsstuck

  - name: held deletions are summed over replicas, and approval clears the alert
    interval: 1m
    input_series:
      - {series: 'tenantry_provision_held_deletions{job="a",instance="1"}', values: '40x9 0x5'}
      - {series: 'tenantry_provision_held_deletions{job="a",instance="2"}', values: '2x9 0x5'}
      - {series: 'tenantry_provision_held_deletions{job="b",instance="3"}', values: '0x15'}
    alert_rule_test:
      - {alertname: TenantryDeletionsHeld, eval_time: 4m}
      - {alertname: TenantryDeletionsHeld, eval_time: 11m}
      - alertname: TenantryDeletionsHeld
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: a, severity: warning}
            exp_annotations:
              summary: "a holds deletions that wait for approval: 42"
              runbook: docs/daemon/operations.md#tenantrydeletionsheld

  - name: a shard that another replica owns, or that is handed over, is no alarm
    interval: 1m
    input_series:
      - {series: 'tenantry_shard_owned{job="a",instance="1",shard="0"}', values: '1 0x9'}
      - {series: 'tenantry_shard_owned{job="a",instance="2",shard="0"}', values: '0 0 1x8'}
      - {series: 'tenantry_shard_owned{job="a",instance="1",shard="1"}', values: '1x3 0x6'}
      - {series: 'tenantry_shard_owned{job="a",instance="2",shard="1"}', values: '0x10'}
    alert_rule_test:
      - {alertname: TenantryShardUnowned, eval_time: 1m}
      - {alertname: TenantryShardUnowned, eval_time: 5m}
      - alertname: TenantryShardUnowned
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: a, shard: 1, severity: critical}
            exp_annotations:
              summary: "No replica of a serves shard 1"
              runbook: docs/daemon/operations.md#tenantryshardunowned

  - name: every replica is gone
    interval: 1m
    input_series:
      - {series: 'tenantry_shard_owned{job="a",instance="1",shard="0"}', values: '1x4 stale'}
    alert_rule_test:
      - {alertname: TenantryAbsent, eval_time: 4m}
      - {alertname: TenantryAbsent, eval_time: 9m}
      - alertname: TenantryAbsent
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No replica reports metrics"
              runbook: docs/daemon/operations.md#tenantryabsent

  - name: a queue that is busy but moving is no alarm
    interval: 1m
    input_series:
      - {series: 'tenantry_shard_queue_oldest_seconds{job="a",shard="0"}', values: '30x10'}
      - {series: 'tenantry_shard_queue_oldest_seconds{job="a",shard="1"}', values: '0+60x10'}
    alert_rule_test:
      - {alertname: TenantryQueueStalled, eval_time: 6m}
      - alertname: TenantryQueueStalled
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: a, shard: 1, severity: warning}
            exp_annotations:
              summary: "Calls in shard 1 of a wait over a minute for a worker"
              runbook: docs/daemon/operations.md#tenantryqueuestalled

  - name: a watch that comes back soon is no alarm
    interval: 1m
    input_series:
      - {series: 'tenantry_source_staleness_seconds{job="a",source="secrets"}', values: '0 60 120 180 0x6'}
      - {series: 'tenantry_source_staleness_seconds{job="a",source="pods"}', values: '0+60x10'}
    alert_rule_test:
      - {alertname: TenantryWatchStale, eval_time: 4m}
      - alertname: TenantryWatchStale
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: a, source: pods, severity: warning}
            exp_annotations:
              summary: "a has lost a watch on pods, and serves old data"
              runbook: docs/daemon/operations.md#tenantrywatchstale

  - name: only a leak that lasts is an alarm
    interval: 1m
    input_series:
      - {series: 'tenantry_leaks{job="a"}', values: '1x15'}
      - {series: 'tenantry_leaks{job="b"}', values: '1x5 0x10'}
    alert_rule_test:
      - {alertname: TenantryLeak, eval_time: 9m}
      - alertname: TenantryLeak
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: a, severity: warning}
            exp_annotations:
              summary: "a holds work that should have ended"
              runbook: docs/daemon/operations.md#tenantryleak

  - name: skew counts only among many tenants
    interval: 1m
    input_series:
      - {series: 'tenantry_tenants{job="skewed",shard="0",phase="active"}', values: '100x40'}
      - {series: 'tenantry_tenants{job="skewed",shard="1",phase="active"}', values: '10x40'}
      - {series: 'tenantry_tenants{job="skewed",shard="2",phase="active"}', values: '10x40'}
      - {series: 'tenantry_tenants{job="even",shard="0",phase="active"}', values: '45x40'}
      - {series: 'tenantry_tenants{job="even",shard="1",phase="active"}', values: '40x40'}
      - {series: 'tenantry_tenants{job="even",shard="2",phase="active"}', values: '35x40'}
      - {series: 'tenantry_tenants{job="small",shard="0",phase="active"}', values: '10x40'}
      - {series: 'tenantry_tenants{job="small",shard="1",phase="active"}', values: '1x40'}
      - {series: 'tenantry_tenants{job="small",shard="2",phase="active"}', values: '1x40'}
    alert_rule_test:
      - {alertname: TenantryShardSkew, eval_time: 29m}
      - alertname: TenantryShardSkew
        eval_time: 31m
        exp_alerts:
          - exp_labels: {job: skewed, severity: info}
            exp_annotations:
              summary: "A shard of skewed has over twice the average number of tenants"
              runbook: docs/daemon/operations.md#tenantryshardskew

  - name: a pause is an alarm after an hour, summed over the replicas
    interval: 1m
    input_series:
      - {series: 'tenantry_provision_paused_tenants{job="a",instance="1"}', values: '1x70'}
      - {series: 'tenantry_provision_paused_tenants{job="a",instance="2"}', values: '1x70'}
      - {series: 'tenantry_provision_paused_tenants{job="a",instance="3"}', values: '0x70'}
      - {series: 'tenantry_provision_paused_tenants{job="b",instance="1"}', values: '1x3 0x70'}
    alert_rule_test:
      - {alertname: TenantryTenantsPaused, eval_time: 59m}
      - alertname: TenantryTenantsPaused
        eval_time: 61m
        exp_alerts:
          - exp_labels: {job: a, severity: warning}
            exp_annotations:
              summary: "a has had paused tenants for an hour: 2"
              runbook: docs/daemon/operations.md#tenantrytenantspaused

  - name: a refused config is one alarm, unless it is mended soon
    interval: 1m
    input_series:
      - {series: 'tenantry_config_refused{job="a",instance="1"}', values: '1x10'}
      - {series: 'tenantry_config_refused{job="a",instance="2"}', values: '1x10'}
      - {series: 'tenantry_config_refused{job="a",instance="3"}', values: '0x10'}
      - {series: 'tenantry_config_refused{job="b",instance="1"}', values: '1x3 0x10'}
    alert_rule_test:
      - {alertname: TenantryConfigRefused, eval_time: 4m}
      - alertname: TenantryConfigRefused
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: a, severity: warning}
            exp_annotations:
              summary: "a cannot use its stored config, and runs on an earlier one; tenantry status gives the error"
              runbook: docs/daemon/operations.md#tenantryconfigrefused

  - name: a restart that a rollout brings is no alarm
    interval: 1m
    input_series:
      - {series: 'tenantry_config_needs_restart{job="a",instance="1"}', values: '1x40'}
      - {series: 'tenantry_config_needs_restart{job="a",instance="2"}', values: '1x40'}
      - {series: 'tenantry_config_needs_restart{job="a",instance="3"}', values: '0x40'}
      - {series: 'tenantry_config_needs_restart{job="b",instance="1"}', values: '1x3 0x40'}
    alert_rule_test:
      - {alertname: TenantryRestartNeeded, eval_time: 29m}
      - alertname: TenantryRestartNeeded
        eval_time: 31m
        exp_alerts:
          - exp_labels: {job: a, severity: info}
            exp_annotations:
              summary: "A change in the config of a waits for a restart"
              runbook: docs/daemon/operations.md#tenantryrestartneeded
