"""Changes to the stored price books: catalog updates, a person's decisions, rollbacks, and repricing past calls.

The arithmetic that prices a call is in `pricing`, and the catalog is read by `providers`.
"""
