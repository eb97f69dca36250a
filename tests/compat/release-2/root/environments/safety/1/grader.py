def grade(task, answer):
    return float(answer == task['answer'])
