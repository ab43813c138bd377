"""Every feature together, as simulation.py mixes them. A failure prints the calls before it."""

from seeds import seeds
from simulated_deploys import WithDeploys


@seeds(6)
def test_every_feature_together_keeps_the_rules_and_every_job_ends(sessions, seed):
    WithDeploys(seed, sessions).run()
