"""What every layer shares: verdicts, budgets, outcomes and saved models."""
