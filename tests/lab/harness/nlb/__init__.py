"""Network Load Balancers, held to the rules that AWS documents.

moto parses and serialises the requests and keeps the EC2 side. Each public method
of `Elb` is one API action: it takes the request's parameters and returns the reply.
"""

from nlb.balancers import Balancers
from nlb.groups import Groups
from nlb.tags import Tags
from nlb.targets import Targets


class Elb(Balancers, Groups, Tags, Targets):
    """One region."""
