from support.studies import PHANTOMS

# A close-up on the lead's own backbone, another backbone without its last stage, and one that is fine-tuned.
MEMBERS = (
    "{backbone: test_resnet, image_size: 64, close_up: true}",
    "{backbone: test_convnext, image_size: 96, omit_stages: 1}",
    "{backbone: test_resnet, image_size: 48, train_blocks: 2, close_up: true}",
)
ENSEMBLE = (
    *PHANTOMS,
    "rounds=4",
    "training.second_stage=0.5",
    "training.views=2",
    "network.train_blocks=0",
    "network.finds_lesions=true",
    "network.keep_proportions=true",
    f"network.members=[{', '.join(MEMBERS)}]",
)
