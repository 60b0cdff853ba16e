"""Changes that turn the default study into the simpler recipes that some figures are about."""

# The default's lead network by itself. It trains in all the rounds, and has the time for more views and phantoms.
ONE_NETWORK = [
    "network.members=[]",
    "network.finds_lesions=false",
    "training.views=6",
    "synthetic.phantom={count: 3008, steps: 500}",
    "training.choose_from_last=0.33",
]
# The classifier of release 0.1.
FIRST_RECIPE = [*ONE_NETWORK, "network.head=margin", "training.epochs=3", "training.min_steps=0"]
