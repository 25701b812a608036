"""The pages of cases, in any queue: the list, one case, its remedies, group replay and approvals."""
