# Shorter than the default, as there is one simple task.
retriever: {steps: 200}
comparer: {steps: 1200}
expert: {steps: 200}
