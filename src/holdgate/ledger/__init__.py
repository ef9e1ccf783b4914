"""The durable record of proposals, undo records and audit events. Reach it through `holdgate.Approvals`."""
