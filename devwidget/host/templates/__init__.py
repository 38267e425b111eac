"""The host's templates, which import the notebook's libraries ahead so that every switch is quick."""
