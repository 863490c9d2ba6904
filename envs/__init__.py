"""The environments, one folder a family. Make them with `gymnasium.make`."""
