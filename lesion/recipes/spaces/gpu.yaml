# Each member has rates of its own. The frozen head trains once, for all trials.
members.dino.training.learning_rate: {low: 0.00003, high: 0.0003, log: true}
members.dino.training.layer_decay: {low: 0.65, high: 0.9}
members.eva.training.learning_rate: {low: 0.00005, high: 0.0005, log: true}
members.eva.training.layer_decay: {low: 0.65, high: 0.9}
members.convnext.training.learning_rate: {low: 0.0001, high: 0.001, log: true}
members.convnext.drop_path: {low: 0.1, high: 0.5}
