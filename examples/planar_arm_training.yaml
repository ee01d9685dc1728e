# Shorter than the default, as there is one simple task.
retriever: {steps: 100}
comparer: {steps: 600}
expert: {steps: 300}
