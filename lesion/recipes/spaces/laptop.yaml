# Heads only: the trunks' features are computed once, for all trials.
training.learning_rate: {low: 0.0002, high: 0.005, log: true}
training.weight_decay: {low: 0.01, high: 1, log: true}
training.epochs: {low: 10, high: 40}
members.*.steadiness: {low: 5, high: 200, log: true}
members.*.dropout: {low: 0.1, high: 0.8}
members.*.hidden: [0, 128, 256, 512]
