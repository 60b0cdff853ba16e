"""Faults staged on a provisioned mTLS federation of real processes, for fedward and for stock FedAvg."""
