"""Readies the lab for the contract suite in src/aws/api/contract, with pages of one row."""

from estate import Cluster, control, ec2, settings

if __name__ == "__main__":
    control("reset")
    Cluster().pod_addresses(1)
    ec2.allocate_address()
    settings(page_size=1)
