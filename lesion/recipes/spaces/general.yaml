# For any recipe. `training.…` changes every member.
training.learning_rate: {low: 0.0001, high: 0.01, log: true}
training.weight_decay: {low: 0.0001, high: 0.3, log: true}
training.batch_size: [16, 32, 64]
