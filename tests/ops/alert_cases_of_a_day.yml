# Cases for `promtool test rules` that last over a day. Evaluating every minute would take too long.
rule_files: [../../docs/monitoring/alerts.yml]
evaluation_interval: 15m

tests:
  - name: withheld names make one ticket, which clears a day after the last
    interval: 5m
    input_series:
      - { series: 'wallet_identity_sync_company_names_withheld_total{instance="a"}', values: 0x12 2x320 }
      - { series: 'wallet_identity_sync_company_names_withheld_total{instance="b"}', values: 0x12 7x320 }
    alert_rule_test:
      - { alertname: WalletSyncNamesWithheld, eval_time: 1h }
      - alertname: WalletSyncNamesWithheld
        eval_time: 5h
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations:
              summary: Agents lack a company name that is known; WALLET_SYNC_COMPANY_NAMES=remember cures it
              runbook_url: runbook.md#walletsyncnameswithheld
      - { alertname: WalletSyncNamesWithheld, eval_time: 26h }

  - name: verify is overdue once it has missed a night
    interval: 5m
    input_series:
      - { series: 'wallet_identity_sync_verify_last_run_timestamp_seconds{instance="a"}', values: 0x340 }
    alert_rule_test:
      - { alertname: WalletSyncVerifyOverdue, eval_time: 26h }
      - alertname: WalletSyncVerifyOverdue
        eval_time: 28h
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: No verify has reported for over a day
              runbook_url: runbook.md#walletsyncverifyoverdue
