"""The screens of reconciliation and month end. The mismatch queue is in console/operations/cases/."""
