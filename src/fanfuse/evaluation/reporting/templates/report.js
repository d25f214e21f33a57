const filters = ["words", "type", "cause"].map((id) => document.getElementById(id));
const questions = [...document.querySelectorAll(".question")];

function applyFilters() {
  const [words, type, cause] = filters.map((field) => field.value);
  for (const question of questions) {
    question.hidden = !(
      question.dataset.words.toLowerCase().includes(words.trim().toLowerCase()) &&
      (!type || JSON.parse(question.dataset.types).includes(type)) &&
      question.dataset.causes.includes(cause)
    );
  }
  document.getElementById("none").hidden = questions.some((question) => !question.hidden);
}

for (const field of filters) field.addEventListener("input", applyFilters);
