// What module.py writes in place of this file: the model, as data.

export const MODEL = {};
