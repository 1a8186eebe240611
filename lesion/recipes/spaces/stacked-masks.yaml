# The paper's tables 5 to 9, which vary the meta-learner. The base learners train once, for all trials.
vote.stacker.training.optimiser: [rmsprop, adam, sgd, adamax]
vote.stacker.training.batch_size: [32, 64]
vote.stacker.training.epochs: [10, 15, 25]
vote.stacker.training.plateau_factor: [0.3, 0.35]
vote.stacker.training.lowest_rate: [0.001, 0.0001, 0.00001]
