"""Everything that touches NVIDIA FLARE: controller, executor, jobs and kits."""
