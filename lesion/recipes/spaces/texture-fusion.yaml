training.learning_rate: {low: 0.00005, high: 0.002, log: true}
training.batch_size: [16, 32, 64]
training.balance: [weights, sampling]
members.*.dropout: {low: 0.0, high: 0.5}
members.*.hidden_dropout: [0.04, 0.2, 0.4]
