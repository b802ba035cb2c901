// From numbers to places in a picture.

function extent(lists) {
  let [low, high] = [Infinity, -Infinity];
  for (const list of lists) {
    for (const value of list) {
      if (value === null) continue;
      low = Math.min(low, value);
      high = Math.max(high, value);
    }
  }
  return [low, high];
}

/** Round numbers between two ends, about `count` of them. */
function evenTicks(low, high, count) {
  const rough = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find(times => 1.4 * times * power >= rough);
  const first = Math.ceil(low / step);
  const length = Math.floor(high / step) - first + 1;
  return Array.from({ length }, (_, i) => (first + i) * step);
}

function logTicks(low, high, count) {
  if (high < 8 * low) return evenTicks(low, high, count);
  const powers = [];
  for (let power = Math.floor(Math.log10(low)); 10 ** power <= high; power++) powers.push(10 ** power);
  const inside = tick => tick >= low && tick <= high;
  const fine = powers.flatMap(power => [power, 2 * power, 5 * power]).filter(inside);
  if (fine.length <= count + 1) return fine;
  return powers.filter(inside).filter((_, i) => i % Math.ceil(powers.length / (count + 2)) === 0);
}

const tickDigits = numberFormat({ maximumSignificantDigits: 12 });

/** `at` gives a number's place, from 0 to 1. The ends have a little room beyond them. */
function scale(ends, isLog = false) {
  const [forward, back] = isLog ? [Math.log, Math.exp] : [Number, Number];
  let [low, high] = ends.map(value => forward(value));
  const size = Math.abs(high);
  const room = high - low > 1e-11 * size ? 0.04 * (high - low) : 0.1 * size || 1;
  [low, high] = [low - room, high + room];
  return {
    at: value => (forward(value) - low) / (high - low),
    ticks: count =>
      (isLog ? logTicks : evenTicks)(back(low), back(high), count)
        .map(value => ({ value, text: withMinus(tickDigits(value)) })),
  };
}
