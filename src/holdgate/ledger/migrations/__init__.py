"""The ledger's tables, as the steps that build them. A released format's file never changes its meaning."""
