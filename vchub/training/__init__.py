"""The trainer, corpora, the feature cache, the discriminator, and the shared models' objectives."""
